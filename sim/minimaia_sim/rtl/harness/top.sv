// The chip, with a register on each input.
//
// All logic that depends on a top-level input is evaluated at every call, and in Amaranth's
// output that is nearly everything, through `rst`. Behind registers it runs once a cycle.
// The registers cost no latency: they are the output registers of the host and of the memory.
module top #(
    parameter int WORD_BYTES = 32
) (
    input clk,
    input rst,
    output irq,
    output [47:0] trace_cycle,
    output [127:0] trace_started, trace_completed,  // The chip's are narrower: a bit for each queue.
`ifdef GMII0
    input [59:0] gmii_rx,  // Ten pins for each port: see gmii.h. Those of ports that are not there mean nothing.
    output [59:0] gmii_tx,
`endif

    input [16:0] s_axil_awaddr, s_axil_araddr,
    input [31:0] s_axil_wdata,
    input s_axil_awvalid, s_axil_wvalid, s_axil_arvalid,
    output s_axil_awready, s_axil_wready, s_axil_arready, s_axil_bvalid, s_axil_rvalid,
    output [1:0] s_axil_bresp, s_axil_rresp,
    output [31:0] s_axil_rdata,

    output [31:0] m_axi_awaddr, m_axi_araddr,
    output [7:0] m_axi_awlen, m_axi_arlen,
    output [2:0] m_axi_awsize, m_axi_arsize,
    output [1:0] m_axi_awburst, m_axi_arburst,
    output m_axi_awid, m_axi_arid,
    output [8*WORD_BYTES-1:0] m_axi_wdata,
    output [WORD_BYTES-1:0] m_axi_wstrb,
    output m_axi_wlast, m_axi_awvalid, m_axi_wvalid, m_axi_arvalid, m_axi_bready, m_axi_rready,
    input m_axi_awready, m_axi_wready, m_axi_arready, m_axi_bvalid, m_axi_rvalid, m_axi_rlast,
    input [1:0] m_axi_bresp, m_axi_rresp,
    input [8*WORD_BYTES-1:0] m_axi_rdata
);
    wire m_axi_awlock, m_axi_arlock;  // The memory ignores these.
    wire [2:0] m_axi_awprot, m_axi_arprot;
    wire [3:0] m_axi_awcache, m_axi_arcache, m_axi_awqos, m_axi_arqos, m_axi_awregion, m_axi_arregion;

`define REGISTER(name) \
    logic [$bits(name)-1:0] name``_q; \
    always_ff @(posedge clk) name``_q <= name;

    `REGISTER(rst)
    `REGISTER(s_axil_awaddr)
    `REGISTER(s_axil_awvalid)
    `REGISTER(s_axil_wdata)
    `REGISTER(s_axil_wvalid)
    `REGISTER(s_axil_araddr)
    `REGISTER(s_axil_arvalid)
    `REGISTER(m_axi_awready)
    `REGISTER(m_axi_wready)
    `REGISTER(m_axi_bresp)
    `REGISTER(m_axi_bvalid)
    `REGISTER(m_axi_arready)
    `REGISTER(m_axi_rdata)
    `REGISTER(m_axi_rresp)
    `REGISTER(m_axi_rlast)
    `REGISTER(m_axi_rvalid)
`ifdef GMII0
    `REGISTER(gmii_rx)
`endif

`define PORT(p) \
    .gmii``p``_rxd(gmii_rx_q[10*p+:8]), .gmii``p``_rx_dv(gmii_rx_q[10*p+8]), .gmii``p``_rx_er(gmii_rx_q[10*p+9]), \
    .gmii``p``_txd(gmii_tx[10*p+:8]), .gmii``p``_tx_en(gmii_tx[10*p+8]), .gmii``p``_tx_er(gmii_tx[10*p+9]),

    minimaia chip (
        `ifdef GMII0 `PORT(0) `endif
        `ifdef GMII1 `PORT(1) `endif
        `ifdef GMII2 `PORT(2) `endif
        `ifdef GMII3 `PORT(3) `endif
        `ifdef GMII4 `PORT(4) `endif
        `ifdef GMII5 `PORT(5) `endif
        .rst(rst_q),
        .trace_started(trace_started),
        .trace_completed(trace_completed),
        .s_axil_awaddr(s_axil_awaddr_q),
        .s_axil_awvalid(s_axil_awvalid_q),
        .s_axil_wdata(s_axil_wdata_q),
        .s_axil_wstrb(4'hf),
        .s_axil_wvalid(s_axil_wvalid_q),
        .s_axil_bready(1'b1),
        .s_axil_araddr(s_axil_araddr_q),
        .s_axil_arvalid(s_axil_arvalid_q),
        .s_axil_rready(1'b1),
        .m_axi_awready(m_axi_awready_q),
        .m_axi_wready(m_axi_wready_q),
        .m_axi_bid(1'b0),
        .m_axi_bresp(m_axi_bresp_q),
        .m_axi_bvalid(m_axi_bvalid_q),
        .m_axi_arready(m_axi_arready_q),
        .m_axi_rid(1'b0),
        .m_axi_rdata(m_axi_rdata_q),
        .m_axi_rresp(m_axi_rresp_q),
        .m_axi_rlast(m_axi_rlast_q),
        .m_axi_rvalid(m_axi_rvalid_q),
        .*
    );
endmodule
