import io
import os

from kubeling._oci.node.children import Child
from kubeling._oci.node.containers import StartedProcess
from kubeling._oci.pipes import ProcessPipes
from tests.storage.stores import in_loop


@in_loop
async def test_a_process_has_ended_once_its_code_is_read_though_the_node_still_holds_the_pipe():
    (exit_reader, exit_writer), (output_reader, output_writer) = os.pipe(), os.pipe()
    pipes = ProcessPipes(StartedProcess(Child(1, io.FileIO(exit_reader)), None, io.FileIO(output_reader), None))
    with io.FileIO(exit_writer, "w") as node, io.FileIO(output_writer, "w"):
        assert pipes.is_running
        node.write(b"\x02")
        assert (await pipes.wait(), pipes.is_running) == (2, False)
    pipes.close()
