"""Rules that withstand bad updates. They run at the coordinator, on each root's update by itself."""
