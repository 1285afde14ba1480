"""The linear and online learners. Some also take a kernel."""
