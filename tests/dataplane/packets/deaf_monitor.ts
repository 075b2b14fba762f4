/** Preloaded: the agent never joins the group to which nftables sends its notifications. */
import { Monitor } from "../../../mod/linux/nftables/monitor.ts";

Monitor.prototype.listen = () => {};
