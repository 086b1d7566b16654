"""Images, as pods get them."""

import subprocess
import tarfile

from kubeling.conditions import ready
from tests.support.containers import busybox_pod, real_cluster, unprivileged_user
from tests.support.images import busybox_with, docker_archive, load_busybox, tar_of
from tests.support.processes import run_kubeling
from tests.support.programs import Kubectl
from tests.support.registries import PASSWORD, USER, registry

CONFIG = {"Env": ["PATH=/bin"]}


def test_pull_secrets_and_policies_are_as_on_a_real_node(store, tmp_path):
    with real_cluster() as cluster, registry(needs_password=True) as private:
        client, kubectl = cluster.client(), Kubectl(cluster.kubeconfig, tmp_path / "kubectl")
        image = private.push_image("app:1", [load_busybox().layers[0].read_bytes()], CONFIG)
        for name, password in (("right", PASSWORD), ("wrong", "wrong")):
            login = f"--docker-server={private.host}", f"--docker-username={USER}", f"--docker-password={password}"
            kubectl("create", "secret", "docker-registry", name, *login)

        def status(name, policy, *secrets):
            container, names = {"image": image, "imagePullPolicy": policy}, [{"name": name} for name in secrets]
            client.apply(busybox_pod(name, container=container, imagePullSecrets=names))
            cluster.settle()
            return client.get(f"pod/{name}")["status"]["containerStatuses"][0]

        assert status("never", "Never", "right")["state"]["waiting"]["reason"] == "ErrImageNeverPull"
        assert "401 Unauthorized" in status("refused", "IfNotPresent", "wrong")["state"]["waiting"]["message"]
        assert status("allowed", "IfNotPresent", "wrong", "absent", "right")["imageID"] == store.find(image).repo_digest
        assert "running" in status("cached", "IfNotPresent")["state"]
        assert "401 Unauthorized" in status("checked", "Always")["state"]["waiting"]["message"]
        events = kubectl("get", "events")
    assert (
        "Unable to retrieve some image pull secrets (absent); attempting to pull the image may not succeed." in events
    )
    assert PASSWORD not in events


def test_a_pod_keeps_an_image_that_is_replaced_and_removed(store, tmp_path):
    with real_cluster() as cluster:
        client, kubectl = cluster.client(), Kubectl(cluster.kubeconfig, tmp_path / "kubectl")
        for name in ("old", "new"):
            busybox_with("app:1", ("version", name.encode()))
            client.apply(busybox_pod(name, container={"image": "app:1"}))
            client.wait(f"pod/{name}", ready)
        assert run_kubeling("image", "remove", "--all").returncode == 0
        assert [kubectl("exec", name, "--", "cat", "/version") for name in ("old", "new")] == ["old", "new"]
    assert list(store.images.iterdir()) == []


def test_an_unprivileged_user_keeps_owners_and_can_remove_their_files():
    owned = {"uid": 999, "gid": 998}
    layer = tar_of(
        ("data", {"type": tarfile.DIRTYPE, "mode": 0o500, **owned}),
        ("data/program", {"mode": 0o6755, **owned}),
        ("data/foreign", {"mode": 0o6755, "uid": 1 << 30}),
        ("dev/disk", {"type": tarfile.BLKTYPE, "devmajor": 8}),
    )
    with unprivileged_user() as user:

        def image(*arguments, **options):
            command = [*user.command, "image", *arguments]
            done = subprocess.run(command, env=user.env, cwd=user.home, capture_output=True, timeout=60, **options)
            assert (done.returncode, done.stderr) == (0, b"")

        image("load", "-", input=docker_archive("app:1", [load_busybox().layers[0].read_bytes(), layer], CONFIG))
        with user.up() as running:
            kubectl = Kubectl(running.kubeconfig, user.home / "kubectl")
            script = "stat -c '%a %u:%g' /data /data/program /data/foreign"
            kubectl("run", "app", "--image=app:1", "--restart=Never", "--", "sh", "-c", script)
            kubectl("wait", "pod/app", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s")
            assert kubectl("logs", "app").splitlines() == ["500 999:998", "6755 999:998", "755 0:0"]
            running.stop()
        image("remove", "--all")
        assert list(user.home.glob(".cache/kubeling/images/*/images/*")) == []
        assert list(user.home.glob(".cache/kubeling/images/*/images"))
