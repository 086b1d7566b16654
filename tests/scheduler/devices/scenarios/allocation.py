"""Which devices a claim gets. Each case has a driver, a class, a claim and a pod of its name."""

from tests.scheduler.devices import steps as s


def gpus(count=4, first=0):
    def gpu(index):
        attributes = {
            "index": {"int": index},
            "model": {"string": "big" if index else "small"},
            "healthy": {"bool": index != 1},
            "firmware": {"version": f"1.{index}.0"},
            "bus.example.com/root": {"int": min(index, 1)},
        }
        return {"name": f"gpu-{index}", "attributes": attributes, "capacity": {"memory": {"value": f"{8 << index}Gi"}}}

    return [gpu(index) for index in range(first, first + count)]


def run(c, cases, *, with_slices=True):
    """A case is a list of requests, or the whole of `devices`."""
    for name in cases:
        s.add_class(c, name, config=[opaque(c, name, "class")] if "config" in name else [])
        if with_slices:
            s.add_slice(c, name, gpus())
    # The scheduler has then seen the classes and the slices.
    s.add_class(c, "last")
    s.add_slice(c, "last", gpus(1))
    s.add_claim(c, "last", s.exactly(c, "last"))
    s.add_pod(c, "last", "last")
    s.await_node(c, "last")
    for name, case in cases.items():
        devices = dict(case) if isinstance(case, dict) else {"requests": case}
        s.add_claim(c, name, *devices.pop("requests"), **devices)
        s.add_pod(c, name, name, side="a")
    for name in cases:
        verdict = c.until(lambda name=name: s.verdict(c, name))
        c.see(name, [verdict, s.claim(c, name)["status"].get("allocation")])


def opaque(c, name, text):
    return {"opaque": {"driver": s.driver(c, name), "parameters": {"from": text}}}


def scenario_selectors(c):
    s.add_nodes(c, "a")
    expressions = {
        "string": "device.attributes[D].model == 'big'",
        "int-and-bool": "device.attributes[D].index > 0 && device.attributes[D].healthy",
        "version": "device.attributes[D].firmware.isGreaterThan(semver('1.2.0'))",
        "capacity": "device.capacity[D].memory.compareTo(quantity('32Gi')) >= 0",
        "qualified": "device.attributes['bus.example.com'].root == 1",
        "bind": "cel.bind(a, device.attributes[D], a.index == 2)",
        "other-domain": "!has(device.attributes['other.io'].x) && size(device.capacity['other.io']) == 0",
        "domain-in": "'other.io' in device.attributes",
        "optional": "device.attributes['other.io'].?x.orValue(7) == 7",
        "none": "device.attributes[D].index > 9",
        "missing": "device.attributes[D].colour == 'red'",
        "not-bool": "device.attributes[D].index",
    }
    run(c, {name: [s.exactly(c, name, text.replace("[D]", "[device.driver]"))] for name, text in expressions.items()})


def scenario_requests(c):
    s.add_nodes(c, "a", "b")
    root, small = {"matchAttribute": "bus.example.com/root"}, "device.attributes[device.driver].model == 'small'"

    def first(name, *options, request="gpu"):
        listed = [{"name": f"o{index}", **s.option(c, name, **fields)} for index, fields in enumerate(options)]
        return {"name": request, "firstAvailable": listed}

    def two(name, *expressions):
        return [s.exactly(c, name, request="one"), s.exactly(c, name, *expressions, request="two")]

    def configs(name, *scopes):
        return [{"requests": scope, **opaque(c, name, "+".join(scope))} for scope in scopes]

    cases = {
        "empty": [],
        "count": [s.exactly(c, "count", count=3)],
        "too-many": [s.exactly(c, "too-many", count=5)],
        "past-limit": [s.exactly(c, "past-limit", count=33)],
        "all": [s.exactly(c, "all", allocationMode="All")],
        "all-of-none": [s.exactly(c, "all-of-none", "false", allocationMode="All")],
        "all-after-one": [
            s.exactly(c, "all-after-one", request="one"),
            s.exactly(c, "all-after-one", allocationMode="All"),
        ],
        "backtracks": two("backtracks", small),
        "no-class": [s.exactly(c, "absent")],
        "no-class-in-option": [first("absent", {})],
        "first": [first("first", {"count": 5}, {"count": 2}, {})],
        "first-past-limit": [first("first-past-limit", {"count": 40}, {})],
        "first-gives-way": [first("first-gives-way", {"count": 4}, {}), s.exactly(c, "first-gives-way", request="b")],
        "match": {"requests": two("match"), "constraints": [root]},
        "match-own": {
            "requests": two("match-own"),
            "constraints": [{"matchAttribute": f"{s.driver(c, 'match-own')}/model"}],
        },
        "match-one": {"requests": two("match-one"), "constraints": [{**root, "requests": ["two"]}]},
        "match-absent": {"requests": two("match-absent"), "constraints": [{"matchAttribute": "a.io/b"}]},
        "match-all": {"requests": [s.exactly(c, "match-all", allocationMode="All")], "constraints": [root]},
        "match-option": {
            "requests": [first("match-option", {"count": 4}, {"count": 2})],
            "constraints": [{**root, "requests": ["gpu/o0"]}],
        },
        "config": {"requests": two("config"), "config": configs("config", [], ["two"])},
        "config-option": {
            "requests": [first("config-option", {"count": 9}, {})],
            "config": configs("config-option", ["gpu/o0"], ["gpu/o1"], ["gpu"], ["gpu/o0", "gpu/o1"]),
        },
    }
    run(c, cases)


def scenario_pools(c):
    s.add_nodes(c, "a", "b")

    def sides(*names):
        return {"nodeSelectorTerms": [{"matchExpressions": [{"key": "side", "operator": "In", "values": list(names)}]}]}

    s.add_slice(c, "everywhere", gpus(), allNodes=True)
    s.add_slice(c, "selected", gpus(), nodeSelector=sides("a", "b"))
    s.add_slice(c, "not-selected", gpus(), nodeSelector=sides("b"))
    s.add_slice(c, "elsewhere", gpus(), node="b")
    s.add_slice(c, "generation", gpus(1))
    s.add_slice(c, "generation", gpus(1, 1), suffix="1", generation=2)
    names = ("everywhere", "selected", "not-selected", "elsewhere", "generation")
    run(c, {name: [s.exactly(c, name)] for name in names}, with_slices=False)


def scenario_an_incomplete_pool(c):
    s.add_nodes(c, "a")
    s.add_slice(c, "some", gpus(), of=2)
    run(c, {"some": [s.exactly(c, "some")], "all": [s.exactly(c, "all", allocationMode="All")]}, with_slices=False)


def scenario_a_pool_with_a_name_twice(c):
    s.add_nodes(c, "a")
    for suffix in "01":
        s.add_slice(c, "some", gpus(1), suffix=suffix, of=2)
    cases = {"some": [s.exactly(c, "some")], "other": [s.exactly(c, "other")]}
    run(c, cases | {"all": [s.exactly(c, "all", allocationMode="All")]}, with_slices=False)
