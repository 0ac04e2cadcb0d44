from fabnb.models.earlier_choice import choose_earlier  # noqa # SHIM
