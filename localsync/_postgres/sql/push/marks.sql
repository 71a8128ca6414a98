SELECT writer::text, number FROM localsync.writers WHERE writer = ANY ($1::uuid[])
