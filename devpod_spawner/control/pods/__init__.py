"""Starting, following and stopping dev pods."""
