"""What `sram.ecc` adds: error-correcting codes, parity, scrubbing, and the record of errors."""
