DELETE FROM localsync.tables WHERE schema = {schema} AND name = {name};
INSERT INTO localsync.tables (
    source, schema, name, store, key, scope_name, scope_column, pull, allow, columns, writable
) VALUES (
    {source}, {schema}, {name}, {store}, {key}, {scope_name}, {scope_column}, {pull}, {allow},
    {columns}, {writable}
);
