DELETE FROM localsync.tables WHERE source = {source};
