from decimal import Decimal
from uuid import uuid4

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator
from django.db import models


class Shop(models.Model):
    name = models.CharField(max_length=40)


class Product(models.Model):
    shop = models.ForeignKey(Shop, models.CASCADE)
    name = models.CharField(max_length=10)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    gross = models.GeneratedField(
        expression=models.F("price") * Decimal("1.2"),
        output_field=models.DecimalField(max_digits=8, decimal_places=2),
        db_persist=True,
    )
    stock = models.PositiveIntegerField(db_default=10, validators=[MaxValueValidator(100)])
    tags = ArrayField(models.CharField(max_length=10), default=list, blank=True)
    details = models.JSONField(default=dict, blank=True)
    keeps_for = models.DurationField(null=True, blank=True)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["shop", "name"], name="one_of_a_name"),)


class Order(models.Model):
    class Status(models.TextChoices):
        OPEN = "open"
        SENT = "sent"

    id = models.UUIDField(primary_key=True, default=uuid4)
    shop = models.ForeignKey(Shop, models.CASCADE)
    email = models.EmailField()
    status = models.CharField(max_length=4, choices=Status, default=Status.OPEN)
    address = models.TextField(blank=True)
    comment = models.TextField(blank=True)
    created = models.DateTimeField(auto_now_add=True)
    updated = models.DateTimeField(auto_now=True)

    def clean(self):
        if self.status == self.Status.SENT and not self.address:
            raise ValidationError({"address": "An order cannot be sent without one."})


class Line(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4)
    order = models.ForeignKey(Order, models.CASCADE)
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField(default=1)
