"""Container logs with replicas on etcd."""

import kubeling
from tests.support.processes import up
from tests.support.programs import Kubectl
from tests.testkit.objects import pod


def test_logs_stay_with_the_replica_that_led_and_another_says_so(etcd, tmp_path):
    flags = "--etcd", etcd.endpoints, "--etcd-prefix", "/logs"
    with up(tmp_path / "leader", *flags) as leader, kubeling.connect(leader.kubeconfig) as client:
        client.create(pod(behaviour="logs=done", restartPolicy="Never"))
        client.wait("pod/p", lambda obj: obj["status"]["phase"] == "Succeeded")
        leader.stop()
    with up(tmp_path / "leader", *flags) as again, up(tmp_path / "other", *flags) as other:
        assert Kubectl(again.kubeconfig, tmp_path)("logs", "p") == "done\n"
        answer = Kubectl(other.kubeconfig, tmp_path).attempt("logs", "p")
        assert (answer.stdout, "this replica has no log" in answer.stderr) == ("", True)
