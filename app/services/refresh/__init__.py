"""Records a refresh as an epoch, estimates its cost and reports its progress."""
