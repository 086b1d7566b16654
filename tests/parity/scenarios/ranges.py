"""A ServiceCIDR's life. The addresses are only data."""

RANGES, ADDRESSES = (f"/apis/networking.k8s.io/v1/{plural}" for plural in ("servicecidrs", "ipaddresses"))


def scenario_range_in_use_is_protected(c):
    prefix = f"fd01:{int(c.ns[1:5], 16) | 0x1000:x}::"
    c.create(RANGES, {"metadata": {"name": c.ns}, "spec": {"cidrs": [f"{prefix}100/120"]}})
    c.later_delete(path := f"{RANGES}/{c.ns}")

    def with_status(status):
        stored = c.get(path).body
        conditions = stored["status"].get("conditions")
        return conditions and conditions[0]["status"] == status and [stored["metadata"]["finalizers"], conditions]

    c.see("ready", c.until(lambda: with_status("True")))
    labels = {"ipaddress.kubernetes.io/ip-family": "IPv6", "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"}
    parent = {"resource": "services", "namespace": c.ns, "name": "web"}
    c.create(ADDRESSES, {"metadata": {"name": f"{prefix}101", "labels": labels}, "spec": {"parentRef": parent}})
    c.later_delete(f"{ADDRESSES}/{prefix}101")
    c.delete(path)
    c.see("in use", c.until(lambda: with_status("False")))
