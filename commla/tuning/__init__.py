"""Every planner, with its cost model. Plans depend on shapes and the machine, never on timings."""
