"""What the methods' models share: bins, designs, baselines and the way that they predict."""
