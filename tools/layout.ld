/* Gathers the code of the image's binary by the daemons that use it. Linux maps code in blocks of
 * 64 KiB or more, so a daemon whose functions lie scattered among the others' has most of the binary
 * resident. A function goes to the first line that names it, and one that none names costs only memory. */
SECTIONS {
  .text.elsewhere : {
    /* Every start builds the flags of all subcommands. */
    *(.text*clap_builder*)
    /* The compiler merges many of these small functions and keeps any one name, so every daemon uses them. */
    *(.text*new_uninit_in* .text*7raw_vec* .text*_5alloc4sync* .text*7type_id* .text*5Error6source*
      .text*6borrow* .text*6thread5local* .text*_4core3fmtR* .text*5tokio4sync* .text*6poison*
      .text*_matches* .text*4hash3sip* .text*9from_elem* .text*17prometheus_client7metrics*)
    /* A symbol ends with the crate that it was made in. */
    *(.text*lodestone_control_plane* .text*lodestone_mesh .text*lodestone_neighbor .text*lodestone_host)
    *(.text*drop_in_place*)
    *(.text*5btree4node* .text*5btree8navigate* .text*5btree6search* .text*5btree3map*4Drop4drop*
      .text*5btree3map*Iterator4next* .text*5btree3map*dying_next*)
    /* Every daemon uses these, whichever crate they were made in. */
    *(.text*short_backtrace* .text*_5alloc3str* .text*_4core3str4iter* .text*changed_impl* .text*3Vec*5Clone5clone*
      .text*5btree3set* .text*5btree3map*6IpAddr*3get* .text*5btree3map*6IpAddr*5entry* .text*5chain5Chain*7Instant*)
    *(.text*_4http7request7Builder* .text*_4http6header3map* .text*_6rustls5enums* .text*tracing_subscriber*
      .text*17prometheus_client8registry*)
    *(.text*FieldVisitor*)
    *(.text*9lodestone3ctl* .text*clap_complete* .text*schemars* .text*jsonpath* .text*pest*
      .text*gimli* .text*addr2line* .text*rustc_demangle* .text*backtrace*)
    *(.text*lodestone_edge* .text*minijinja*)
    *(.text*lodestone_provider* .text*flate2* .text*miniz* .text*tempfile*)
    *(.text*regex_automata* .text*regex_syntax* .text*aho_corasick* .text*annotate_snippets*
      .text*encoding_rs*)
    /* YAML: first the kubeconfig's, then the configuration's, which only the command reads. */
    *(.text*saphyr*kube_client* .text*kube_client*saphyr*)
    *(.text*saphyr*lodestone_crds* .text*lodestone_crds*saphyr*)
    *(.text*saphyr* .text*granit*)
    *(.text*lodestone_allocator*)
    *(.text*lodestone_bgp* .text*lodestone_bfd*)
    *(.text*lodestone_speaker*)
    *(.text*lodestone_mesh* .text*lodestone_neighbor* .text*lodestone_host* .text*netlink* .text*regex_lite*)
    /* What the daemons with a Kubernetes client share. `lodestone control-plane` has little use for it. */
    *(.text*lodestone_runtime*)
    *(.text*lodestone_crds*_9lodestone .text*k8s_openapi*_9lodestone .text*serde*_9lodestone)
    *(.text*lodestone_crds*)
    *(.text*k8s_openapi* .text*kube* .text*jiff* .text*serde* .text*_2h2* .text*hyper_util* .text*tower*
      .text*futures* .text*rcgen* .text*yasna* .text*webpki*)
  }
} INSERT AFTER .text;
