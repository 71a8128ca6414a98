UPDATE localsync.state SET keep = {keep}, next_trim = '-infinity';
