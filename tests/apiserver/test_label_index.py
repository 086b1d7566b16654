"""A list or a watch by label gives what a plain reading of every object would."""

import asyncio
import random

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.objects import labels_of, name_of
from kubeling._apimachinery.resources import CONFIG_MAPS, Ref
from kubeling._apimachinery.selectors import Selector
from kubeling._storage.label_index import MOST_KEYS
from tests.controllers.in_loop_cluster import in_loop_cluster, run_repeatably
from tests.support.objects import config_map


def test_lists_follow_every_change_of_labels():
    async def run():
        draw, keys, matched = random.Random(0), [f"k{number}" for number in range(MOST_KEYS + 2)], 0
        async with in_loop_cluster(0) as cluster:
            for _ in range(300):
                name, labels = draw.choice("abcdef"), {key: draw.choice(["", "x", None]) for key in keys}
                present = (await cluster.api.list(CONFIG_MAPS, "default")).items
                if name not in map(name_of, present):
                    await cluster.create(config_map(name, labels={k: v for k, v in labels.items() if v is not None}))
                elif draw.random() < 0.3:
                    await cluster.api.delete(Ref(CONFIG_MAPS, "default", name), Preconditions())
                else:
                    await cluster.api.patch(Ref(CONFIG_MAPS, "default", name), {"metadata": {"labels": labels}})
                terms = ["{}=x", "{}==", "{}!=x", "{} in (x)", "{} in (x,y)", "!{}"]
                text = ",".join(draw.choice(terms).format(key) for key in draw.sample(keys, draw.randint(1, 2)))
                present = (await cluster.api.list(CONFIG_MAPS, "default")).items
                expected = [obj for obj in present if Selector.parse(text).matches(labels_of(obj))]
                assert (await cluster.api.list(CONFIG_MAPS, "default", labels=text)).items == expected
                matched += len(expected)
        assert matched > 300

    run_repeatably(run())


def test_a_watch_by_label_sees_objects_enter_and_leave():
    async def run():
        async with in_loop_cluster(0) as cluster:
            since, ref = (await cluster.api.list(CONFIG_MAPS)).version, Ref(CONFIG_MAPS, "default", "a")

            async def types(labels):
                seen, batches = [], cluster.api.watch(CONFIG_MAPS, since=since, labels=labels)
                while len(seen) < 4:
                    seen += [event.type.value for event in await anext(batches)]
                await batches.aclose()
                return seen

            watches = asyncio.gather(*map(types, ["app=web,tier=1", "app=web,tier=1", "tier=1,app"]))
            await cluster.create(config_map("a", labels={"tier": "1"}))
            for labels in ({"app": "web"}, {"other": "x"}, {"tier": None}, {"tier": "1"}):
                await cluster.settle()
                await cluster.api.patch(ref, {"metadata": {"labels": labels}})
            assert await asyncio.wait_for(watches, 60) == [["ADDED", "MODIFIED", "DELETED", "ADDED"]] * 3

    run_repeatably(run())
