"""FlowSchemas and priority levels."""

STRATEGIES = ()
