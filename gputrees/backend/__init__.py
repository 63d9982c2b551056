"""What a device must do, and the choice of one."""
