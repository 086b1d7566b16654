"""The Common Expression Language (cel-go), with Kubernetes' libraries, type checks, messages and costs.

An expression goes through parser, checker and interpreter. `program.Program` is the entry point. JSON values are
CEL values as they are. Any `Mapping` can be a map or an object, so one that computes its entries gives lazy variables.
"""
