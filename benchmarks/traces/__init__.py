"""What idle policies cost on recorded conversations."""
