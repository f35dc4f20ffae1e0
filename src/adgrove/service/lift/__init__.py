"""How much the personalized group gains over its rivals."""
