import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import kubeling
from tests.support.programs import program
from tests.support.waiting import until
from tests.testkit.run_pytest import run_pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the operators are shell commands")


def shell(script, *arguments):
    return ["sh", "-c", script, "sh", *arguments]


def pids(cluster, operator, count):
    cluster.wait_until(lambda: len(operator.output.split()) >= count)
    return [psutil.Process(int(word)) for word in operator.output.split()[:count]]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_has_a_kubeconfig_and_a_user_of_its_own(cluster):
    script = '"$1" create configmap made && exec sleep 60'
    with cluster.run_operator(shell(script, Path(program("kubectl"))), namespace="kube-public") as operator:
        [request] = cluster.wait_until(lambda: cluster.requests.where(verb="create", user="operator"))
    assert (request.namespace, request.name, request.code) == ("kube-public", "made", 201)
    assert operator.kubeconfig != cluster.kubeconfig


def test_an_account_gives_it_no_other_rights(cluster):
    cluster.settle()
    with cluster.run_operator([program("kubectl"), "get", "secrets"], service_account="default") as operator:
        cluster.wait_until(lambda: 'User "system:serviceaccount:default:default" cannot list' in operator.output)
    with pytest.raises(kubeling.NotFoundError, match="nobody"):
        cluster.run_operator(["true"], service_account="nobody")


def test_it_is_restarted_whenever_it_exits_until_it_is_stopped(cluster, tmp_path):
    with cluster.run_operator(shell('echo "$WORD in $PWD"; exit 3'), env={"WORD": "hello"}, cwd=tmp_path) as operator:
        cluster.wait_until(lambda: operator.restarts >= 3)
    assert operator.output.startswith(f"hello in {tmp_path}\n--- operator exited with status 3 ---\n" * 3)
    restarts = operator.restarts
    cluster.close()
    assert (operator.restarts, repr(operator)) == (restarts, "<Operator 'operator', stopped>")
    assert "hello" in operator.output


def test_a_kill_takes_its_children_and_it_comes_back(cluster):
    with cluster.run_operator(shell("sleep 60 & echo $$ $!; wait")) as operator:
        processes = pids(cluster, operator, 2)
        operator.kill()
        cluster.wait_until(lambda: operator.restarts == 1 and all(map(is_gone, processes)))
    assert "--- operator was killed ---" in operator.output


def test_closing_the_cluster_stops_even_a_daemon_that_it_has_started():
    daemon = "import os, time\nif os.fork(): os._exit(0)\nos.setsid(); print(os.getpid()); time.sleep(60)"
    script = 'trap "echo terminated; exit" TERM; "$1" -c "$2"; env -i sleep 60 & echo $!; wait'
    with kubeling.Cluster() as cluster:
        operator = cluster.run_operator(shell(script, sys.executable, daemon))
        processes = pids(cluster, operator, 2)
    assert "terminated" in operator.output
    until(lambda: all(map(is_gone, processes)))


def test_it_does_not_outlive_a_test_process_that_is_killed():
    source = """if True:
        import kubeling, time
        cluster = kubeling.Cluster()
        operator = cluster.run_operator(["sh", "-c", "echo $$; exec sleep 60"])
        print(cluster.wait_until(lambda: operator.output), flush=True)
        time.sleep(60)
    """
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as test:
        process = psutil.Process(int(test.stdout.readline()))
        os.kill(test.pid, signal.SIGKILL)
    until(lambda: is_gone(process))


def test_settling_quietly_waits_for_its_start(cluster):
    with cluster.run_operator(shell('sleep 0.5; "$1" get --raw /version && exec sleep 60', program("kubectl"))):
        cluster.settle(quiet=0.01)
        assert cluster.requests.where(user="operator")


def test_several_have_names(cluster):
    first, second = (cluster.run_operator(["sleep", "60"]) for _ in range(2))
    assert [repr(first), repr(second)] == ["<Operator 'operator'>", "<Operator 'operator-2'>"]
    with pytest.raises(ValueError, match="no running operator has, not 'operator'"):
        cluster.run_operator(["sleep", "60"], name="operator")


@pytest.mark.parametrize(
    ("command", "options", "error", "message"),
    [
        ("kopf run op.py", {}, TypeError, "must be a list of strings or paths"),
        ([], {}, TypeError, "must be a list"),
        (["sleep", 60], {}, TypeError, "must be a list"),
        (["no-such-program"], {}, kubeling.KubelingError, 'cannot run "no-such-program": No such file'),
        ([Path(__file__)], {}, kubeling.KubelingError, "Permission denied"),
        (["true"], {"env": {"PORT": 80}}, TypeError, "env's 'PORT' must be a string or a path, not int"),
        (["true"], {"cwd": "/no/such/folder"}, kubeling.KubelingError, "it is not a folder"),
    ],
)
def test_a_bad_argument_is_named(cluster, command, options, error, message):
    with pytest.raises(error, match=message):
        cluster.run_operator(command, **options)


def test_a_failed_test_shows_its_output_as_text(tmp_path):
    (tmp_path / "test_it.py").write_text("""if True:
    import kubeling

    def fail_with(cluster, word):
        with cluster.run_operator(["sh", "-c", f"printf '{word} \\\\033[2J\\\\n'; exec sleep 60"]) as operator:
            cluster.wait_until(lambda: operator.output)
            assert False

    def test_fixture(kube_cluster):
        fail_with(kube_cluster, "first")

    def test_own_cluster():
        with kubeling.Cluster() as cluster:
            fail_with(cluster, "second")
    """)
    status, printed = run_pytest(tmp_path, "--tb=short")
    assert status == 1
    assert "Kubeling: output of operator" in printed
    assert "first \\x1b[2J" in printed
    assert "second \\x1b[2J" in printed
    assert "\x1b" not in printed
