-- A transaction whose commit waits for the disk, and for standbys if the server's own do.
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT
    {settings},
    set_config(
        'synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true
    )
