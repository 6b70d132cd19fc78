"""What the benches share: building and launching, ports, streams, and models of a block's neighbours."""
