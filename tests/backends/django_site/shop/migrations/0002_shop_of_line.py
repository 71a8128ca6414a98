from django.db import migrations

COPY_THE_SHOP = """
ALTER TABLE shop_line ADD shop_id bigint;
UPDATE shop_line SET shop_id = parent.shop_id FROM shop_order parent WHERE parent.id = order_id;
SET CONSTRAINTS ALL IMMEDIATE;  -- Django defers its own, which would stop the next statement
ALTER TABLE shop_line ALTER shop_id SET NOT NULL;
CREATE INDEX ON shop_line (shop_id);

ALTER TABLE shop_order ADD UNIQUE (id, shop_id);
ALTER TABLE shop_line ADD FOREIGN KEY (order_id, shop_id) REFERENCES shop_order (id, shop_id)
    ON UPDATE CASCADE ON DELETE CASCADE;

-- The model does not have the column, so the backend's inserts leave it out.
CREATE FUNCTION shop_of_line() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    SELECT shop_id INTO NEW.shop_id FROM shop_order WHERE id = NEW.order_id;
    RETURN NEW;
END $$;
CREATE TRIGGER shop_of_line BEFORE INSERT ON shop_line
    FOR EACH ROW WHEN (NEW.shop_id IS NULL) EXECUTE FUNCTION shop_of_line();
"""


class Migration(migrations.Migration):
    dependencies = (("shop", "0001_initial"),)
    operations = (migrations.RunSQL(COPY_THE_SHOP),)
