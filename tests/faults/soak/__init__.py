"""A seeded soak of mixed calls under faults. See docs/faults.md."""
