"""What each way of changing a prompt costs, on the simulator and a virtual clock."""
