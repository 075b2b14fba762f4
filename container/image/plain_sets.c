/*
 * The image's libnftables shares the kernel's ruleset with the host's, of any version. From 1.1.2
 * it puts a "typeof" note on sets, even those of plain types, on which those up to 1.1.1 crash. So
 * an old library in the image would die of a new host's sets, and a new one would kill an old
 * host's nft and firewall. The image has the new one, and this drops the notes, which the kernel
 * ignores.
 */
#include <dlfcn.h>
#include <string.h>
#include <libnftnl/set.h>
#include <libnftnl/udata.h>

int nftnl_set_set_data(struct nftnl_set *set, uint16_t attribute, const void *data, uint32_t size)
{
	static __typeof__(nftnl_set_set_data) *original;
	if (!original)
		original = dlsym(dlopen("libnftnl.so.11", RTLD_LAZY), "nftnl_set_set_data");
	if (attribute != NFTNL_SET_USERDATA)
		return original(set, attribute, data, size);

	/* Each note is a byte of type, a byte of length, and its value. */
	const uint8_t *note = data, *end = note + size;
	uint8_t kept[size + 1];
	uint32_t kept_size = 0;
	for (; end - note >= 2 && end - note >= 2 + note[1]; note += 2 + note[1]) {
		if (note[0] == NFTNL_UDATA_SET_KEY_TYPEOF || note[0] == NFTNL_UDATA_SET_DATA_TYPEOF)
			continue;
		memcpy(kept + kept_size, note, 2 + note[1]);
		kept_size += 2 + note[1];
	}
	return original(set, attribute, kept, kept_size);
}
