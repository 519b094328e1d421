"""What a method works with: the engine, optimisers, schedules and weight averaging."""
