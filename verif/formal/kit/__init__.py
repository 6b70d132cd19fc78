"""What every proof uses: the harness, the tools, and the blocks that the presets hold."""
