// A self-checking testbench: it runs a linear layer with MX weights, bias and GELU, compares all of device
// memory with the golden model's, and prints PASS or FAIL. The exit status is 0 either way.
//
//   iverilog -o tb tb_minimaia.v -f minimaia.f && vvp tb
//
// From another directory, name the memory image with +image=PATH.
module tb_minimaia;
  localparam WORD_BYTES = %%word_bytes;
  localparam [31:0] MEMORY_ADDRESS = 32'h%%memory_address;
  localparam WORDS = %%memory_bytes / WORD_BYTES;
  localparam MOST_CYCLES = %%most_cycles;

  reg clk = 0, rst = 1;
  always #10 clk = !clk;

  reg [16:0] address = 0;
  reg [31:0] host_data = 0;
  reg host_writes = 0, host_reads = 0;
  wire [31:0] register;
  wire host_awready, host_bvalid, host_arready, host_rvalid, irq;

  wire [31:0] awaddr, araddr;
  wire [7:0] awlen, arlen;
  wire [2:0] awsize, arsize;
  wire [1:0] awburst, arburst;
  wire [8*WORD_BYTES-1:0] wdata;
  wire [WORD_BYTES-1:0] wstrb;
  wire awvalid, wvalid, wlast, bready, arvalid, rready;
  reg [8*WORD_BYTES-1:0] memory [0:2*WORDS-1];  // The upper half is what the lower must become.
  reg [31:0] write_word = 0, read_word = 0;
  reg [7:0] writes_left = 0, reads_left = 0;
  reg writing = 0, bvalid = 0, rvalid = 0;

  minimaia chip (
    .clk(clk), .rst(rst), .irq(irq), .trace_cycle(), .trace_started(), .trace_completed(),
    .s_axil_awaddr(address), .s_axil_awvalid(host_writes), .s_axil_awready(host_awready),
    .s_axil_wdata(host_data), .s_axil_wstrb(4'hf), .s_axil_wvalid(host_writes), .s_axil_wready(),
    .s_axil_bresp(), .s_axil_bvalid(host_bvalid), .s_axil_bready(1'b1),
    .s_axil_araddr(address), .s_axil_arvalid(host_reads), .s_axil_arready(host_arready),
    .s_axil_rdata(register), .s_axil_rresp(), .s_axil_rvalid(host_rvalid), .s_axil_rready(1'b1),
    .m_axi_awlock(), .m_axi_awcache(), .m_axi_awprot(), .m_axi_awqos(), .m_axi_awregion(),
    .m_axi_arlock(), .m_axi_arcache(), .m_axi_arprot(), .m_axi_arqos(), .m_axi_arregion(),
    .m_axi_awid(), .m_axi_awaddr(awaddr), .m_axi_awlen(awlen), .m_axi_awsize(awsize), .m_axi_awburst(awburst),
    .m_axi_awvalid(awvalid), .m_axi_awready(!writing && !bvalid),
    .m_axi_wdata(wdata), .m_axi_wstrb(wstrb), .m_axi_wlast(wlast), .m_axi_wvalid(wvalid), .m_axi_wready(writing),
    .m_axi_bid(1'b0), .m_axi_bresp(2'b0), .m_axi_bvalid(bvalid), .m_axi_bready(bready),
    .m_axi_arid(), .m_axi_araddr(araddr), .m_axi_arlen(arlen), .m_axi_arsize(arsize), .m_axi_arburst(arburst),
    .m_axi_arvalid(arvalid), .m_axi_arready(!rvalid),
    .m_axi_rid(1'b0), .m_axi_rdata(memory[read_word]), .m_axi_rresp(2'b0), .m_axi_rlast(reads_left == 0),
    .m_axi_rvalid(rvalid), .m_axi_rready(rready)%%ethernet
  );

  // Device memory: one burst at a time each way.
  integer lane;
  always @(posedge clk) if (!rst) begin
    if (!rvalid) begin
      rvalid <= arvalid;
      read_word <= (araddr - MEMORY_ADDRESS) / WORD_BYTES;
      reads_left <= arlen;
    end else if (rready) begin
      rvalid <= reads_left != 0;
      read_word <= read_word + 1;
      reads_left <= reads_left - 1;
    end

    if (bvalid) begin
      bvalid <= !bready;
    end else if (!writing) begin
      writing <= awvalid;
      write_word <= (awaddr - MEMORY_ADDRESS) / WORD_BYTES;
      writes_left <= awlen;
    end else if (wvalid) begin
      for (lane = 0; lane < WORD_BYTES; lane = lane + 1)
        if (wstrb[lane]) memory[write_word][8*lane +: 8] <= wdata[8*lane +: 8];
      write_word <= write_word + 1;
      writes_left <= writes_left - 1;
      writing <= !wlast;
      bvalid <= wlast;
    end
  end

  // That memory would overlook these faults, and a real one would not.
  function legal(input [31:0] start, input [7:0] length, input [2:0] size, input [1:0] burst);
    legal = (start - MEMORY_ADDRESS) / WORD_BYTES + {24'b0, length} < WORDS && start % WORD_BYTES == 0
      && (1 << size) == WORD_BYTES && burst == 2'b01;
  endfunction

  always @(posedge clk) if (!rst) begin
    if (arvalid !== 0 && legal(araddr, arlen, arsize, arburst) !== 1) begin
      $display("FAIL: the read burst at %h is illegal or outside memory", araddr);
      $finish;
    end else if (awvalid !== 0 && legal(awaddr, awlen, awsize, awburst) !== 1) begin
      $display("FAIL: the write burst at %h is illegal or outside memory", awaddr);
      $finish;
    end else if (writing && wvalid && wlast !== (writes_left == 0)) begin
      $display("FAIL: wlast does not agree with awlen");
      $finish;
    end
  end

  // The host works on the falling edge, so that it never races with the chip.
  task write(input [16:0] where, input [31:0] value);
    begin
      address = where;
      host_data = value;
      host_writes = 1;
      while (host_awready !== 1) @(negedge clk);
      @(negedge clk) host_writes = 0;
      while (host_bvalid !== 1) @(negedge clk);
    end
  endtask

  task read(input [16:0] where);
    begin
      address = where;
      host_reads = 1;
      while (host_arready !== 1) @(negedge clk);
      @(negedge clk) host_reads = 0;
      while (host_rvalid !== 1) @(negedge clk);
      host_data = register;
    end
  endtask

  reg [8*1000-1:0] image;
  integer word, changing = 0, wrong = 0;
  reg [31:0] id, status;
  initial begin
    if (!$value$plusargs("image=%s", image)) image = "%%image";
    for (word = 0; word < 2 * WORDS; word = word + 1) memory[word] = 0;
    $readmemh(image, memory);
    for (word = 0; word < WORDS; word = word + 1)
      if (memory[word] !== memory[WORDS + word]) changing = changing + 1;
    if (changing == 0) begin
      $display("FAIL: the memory image is missing or holds no result");
    end else begin
      repeat (4) @(negedge clk);
      rst = 0;
      read(17'h%%id_address);
      id = host_data;
      run;
      while (irq !== 1) @(negedge clk);
      read(17'h%%status_address);
      status = host_data;
      read(17'h%%cycles_address);
      for (word = 0; word < WORDS; word = word + 1)
        if (memory[word] !== memory[WORDS + word]) wrong = wrong + 1;

      if (id !== 32'h%%magic) $display("FAIL: the ID register reads %h", id);
      else if (status !== %%idle) $display("FAIL: the STATUS register reads %h", status);
      else if (wrong != 0) $display("FAIL: %0d words of memory are wrong", wrong);
      else $display("PASS: %0d words of results in %0d cycles", changing, host_data);
    end
    $finish;
  end

  initial begin
    repeat (MOST_CYCLES) @(posedge clk);
    $display("FAIL: not done after %0d cycles", MOST_CYCLES);
    $finish;
  end

  // What the driver writes: the set-up of the rings, and their doorbells.
  task run;
  begin
    %%writes
  end
  endtask
endmodule
