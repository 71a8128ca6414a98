from django.db import migrations


class Migration(migrations.Migration):
    dependencies = (("shop", "0002_shop_of_line"),)
    operations = (
        migrations.RenameField("order", "note", "comment"),
        migrations.RunSQL(
            "ALTER TABLE shop_order ADD note text GENERATED ALWAYS AS (comment) STORED"
        ),
    )
