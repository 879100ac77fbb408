/* Plugins with one fault each, chosen when this is compiled. It also shows that plugin.h is C99. */
#include <tensorbus/plugin.h>

#if defined(FAULT_no_entry)
int something_else(void) { return 0; }
#elif defined(FAULT_no_table)
const tb_plugin* tb_plugin_entry(void) { return NULL; }
#else
const tb_plugin* tb_plugin_entry(void) {
  static tb_plugin table = {
      .size = sizeof(tb_plugin), .abi_major = TB_PLUGIN_ABI_MAJOR, .type = "broken"};
#if defined(FAULT_later_abi)
  table.abi_major = 99;
#endif
  return &table;
}
#endif
