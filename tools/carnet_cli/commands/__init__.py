"""One module for each command or group. They only parse arguments and print; none imports another."""
