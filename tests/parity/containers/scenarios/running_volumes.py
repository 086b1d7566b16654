"""What real containers find in their volumes."""

from tests.parity.containers.steps import at, container, ended, events, first, logs, output, pod, ready, waiting

# Each file's name, mode and owners, with links followed.
LIST = "find -L . -name '..*' -prune -o -print | sort | xargs stat -Lc '%n %a %u:%g'"


def mounts(**paths):
    return {"volumeMounts": [{"name": name, "mountPath": path} for name, path in paths.items()]}


def sources(c):
    c.create(c.path("v1", "configmaps"), {"metadata": {"name": "conf"}, "data": {"a": "1", "b": "2"}})
    c.create(c.path("v1", "secrets"), {"metadata": {"name": "keys"}, "stringData": {"key": "k"}})


def projected(mode):
    items = [{"key": "a", "path": "deep/er/a", "mode": 0o755}, {"key": "b", "path": "b"}]
    parts = [
        {"configMap": {"name": "conf", "items": items}},
        {"secret": {"name": "keys"}},
        {"downwardAPI": {"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]}},
        {"serviceAccountToken": {"path": "token", "audience": "vault"}},
    ]
    return {"name": "v", "projected": {"sources": parts, "defaultMode": mode}}


def scenario_modes_and_owners(c):
    sources(c)
    volumes = [
        projected(0o400),
        {"name": "empty", "emptyDir": {}},
        {"name": "memory", "emptyDir": {"medium": "Memory"}},
    ]
    script = f"cd /v; {LIST} | sed 1d; readlink deep; "
    script += "touch /empty/x /memory/x; stat -c '%n %a %u:%g' /empty /empty/x /memory/x"
    contexts = {"plain": {}, "user": {"runAsUser": 1000}, "group": {"runAsUser": 1000, "fsGroup": 2000}}
    for name, security in contexts.items():
        made = container(script, **mounts(v="/v", empty="/empty", memory="/memory"))
        pod(c, made, name=name, restartPolicy="Never", volumes=volumes, securityContext=security)
    for name in contexts:
        c.see(name, [ended(c, name)["phase"], logs(c, name)])


def scenario_memory_has_its_size(c):
    volumes = [{"name": "v", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}]
    script = "stat -fc %T /v; df -k /v /dev/shm | awk 'NR > 1 { print $2 }'"
    c.see("output", output(c, script, container_fields=mounts(v="/v"), volumes=volumes))


def scenario_files_follow_their_sources_but_for_a_sub_path(c):
    sources(c)
    labels = {
        "name": "pod",
        "downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]},
    }
    volumes = [
        {"name": "conf", "configMap": {"name": "conf"}},
        {"name": "late", "secret": {"secretName": "late", "optional": True}},
        labels,
    ]
    fields = mounts(conf="/conf", late="/late", pod="/pod")
    fields["volumeMounts"].append({"name": "conf", "mountPath": "/etc/a", "subPath": "a"})
    pod(c, container(**fields), volumes=volumes)
    ready(c)

    def files():
        return c.kubectl(
            "exec", "p", "--", "sh", "-c", "grep -s . /conf/* /late/* /pod/* /etc/a; ls -A /conf | wc -l"
        ).out

    c.see("before", files())
    c.patch(c.path("v1", "configmaps", "conf"), {"data": {"a": "new", "b": None, "c": "3"}})
    c.create(c.path("v1", "secrets"), {"metadata": {"name": "late"}, "stringData": {"key": "here"}})
    c.patch(at(c), {"metadata": {"labels": {"added": "yes"}}})
    c.until(lambda: all(text in files() for text in ("new", "here", "added")), 120)
    c.see("after", files())
    c.delete(c.path("v1", "configmaps", "conf"))
    c.patch(at(c), {"metadata": {"labels": {"added": "again"}}})
    c.until(lambda: "again" in files(), 120)
    c.see("without its source", files())


def scenario_sub_paths(c):
    parts = [
        {"name": "v", "mountPath": "/all"},
        {"name": "v", "mountPath": "/made", "subPath": "x/y"},
        {"name": "v", "mountPath": "/named", "subPathExpr": "pods/$(POD)"},
        {"name": "v", "mountPath": "/linked", "subPath": "link", "readOnly": True},
        {"name": "other", "mountPath": "/all/nested"},
    ]
    setup = container("mkdir /v/real; touch /v/real/file; ln -s real /v/link", "setup", **mounts(v="/v"))
    fields = {
        "volumeMounts": parts,
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
    }
    script = (
        "touch /made/1 /named/2 /all/nested/3 /linked/4 2>&1; ls /linked; find /all -type f | sort; stat -c %a /made"
    )
    volumes = [{"name": name, "emptyDir": {}} for name in ("v", "other")]
    c.see("output", output(c, script, container_fields=fields, volumes=volumes, initContainers=[setup]))


def scenario_sub_path_that_leads_out_of_its_volume(c):
    for name, target in {"absolute": "/etc", "relative": "../.."}.items():
        setup = container(f"ln -s {target} /v/link", "setup", **mounts(v="/v"))
        made = container(volumeMounts=[{"name": "v", "mountPath": "/v", "subPath": "link"}])
        pod(c, made, name=name, initContainers=[setup], volumes=[{"name": "v", "emptyDir": {}}])
    for name in ("absolute", "relative"):
        c.see(name, first(waiting(c, "CreateContainerConfigError", name))["state"])


def scenario_host_paths(c):
    node = {"nodeName": c.get("/api/v1/nodes").body["items"][0]["metadata"]["name"]}

    def at_path(path, kind):
        return {"volumes": [{"name": "v", "hostPath": {"path": f"/var/lib/{c.ns}{path}", "type": kind}}], **node}

    fields = {"container_fields": mounts(v="/v")}
    c.see(
        "folder", output(c, "stat -c %a /v; echo kept >/v/file", "folder", **fields, **at_path("", "DirectoryOrCreate"))
    )
    c.see("file", output(c, "cat /v", "file", **fields, **at_path("/file", "File")))
    c.see("new file", output(c, "stat -c '%a %F' /v", "new", **fields, **at_path("/new", "FileOrCreate")))
    wrong = {"absent": ("/absent", "Directory"), "not-a-file": ("", "File"), "socket": ("/file", "Socket")}
    for name, (path, kind) in wrong.items():
        pod(c, container(**mounts(v="/v")), name=name, **at_path(path, kind))
    for name in wrong:
        c.see(name, events(c, "FailedMount", name=name))
