"""Starting, following and stopping dev pods, and letting SSH into them."""
