"""A strict stand-in for `tensorrt`, whose engines compute with ONNX Runtime.

It has only what Tracklane calls, and a test holds each name and signature here against the real bindings.
`_cuda` is a `FakeCuda`, or the real `pycuda.driver` on a GPU that has no TensorRT.
"""

import ctypes
import enum
import json
import weakref
from types import SimpleNamespace

import numpy as np
import onnx

from tests.support.fake_cuda import FakeCuda, require
from tracklane.engines.reference import Reference

__version__ = "10.16.1.11"
_cuda = None
_faults = set()
"""Ways for engines to be wrong without an error: `shifted`, `shifted_in_fp16`, `mixed_rows`, `stays_fp32`.

Ways to fail: `unbuildable`, `out_of_memory`, `illegal_access`.
"""
_builds = []
"""The timing cache that each build began with."""
_alive = weakref.WeakSet()

NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
BuilderFlag = enum.Enum("BuilderFlag", ["TF32"])
ProfilingVerbosity = enum.Enum("ProfilingVerbosity", ["DETAILED"])
LayerInformationFormat = enum.Enum("LayerInformationFormat", ["JSON"])


_BUILD_ERRORS = {
    "unbuildable": "Target GPU SM 61 is not supported by this TensorRT release.",
    "out_of_memory": "Error Code 2: OutOfMemory (Requested size was 1073741824 bytes.)",
}


def _during_build():
    """Called in the middle of each build. A test may replace it."""


def _need_context():
    if isinstance(_cuda, FakeCuda):
        _cuda.need_context()
    else:
        require(_cuda.Context.get_current(), "this thread has no current context")


class ILogger:
    Severity = enum.Enum("Severity", ["INTERNAL_ERROR", "ERROR"])

    def log(self, severity, msg):
        raise NotImplementedError


class INetworkDefinition:
    __slots__ = ("_model",)


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network._model = onnx.load_from_string(model)
        onnx.checker.check_model(self._network._model, full_check=True)  # A strong type must be consistent.
        return True

    def get_error(self, index):
        raise IndexError


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        self._input, self._shapes = input, [min, opt, max]


class ITimingCache:
    def serialize(self):
        return self._content


class IBuilderConfig:
    __slots__ = ("_cache", "_profile", "profiling_verbosity")

    def add_optimization_profile(self, profile):
        self._profile = profile

    def clear_flag(self, flag):
        require(isinstance(flag, BuilderFlag), "that is no builder flag")

    def create_timing_cache(self, serialized_timing_cache):
        cache = ITimingCache()
        cache._content = serialized_timing_cache
        return None if serialized_timing_cache.strip(b"T") else cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = weakref.proxy(cache)  # The caller must keep it alive.
        return True


class Builder:
    def __init__(self, logger):
        _need_context()
        self._logger = logger

    def create_network(self, flags):
        require(flags == 2, "the network is not strongly typed")
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        model, profile = network._model, config._profile
        require(profile._input == model.graph.input[0].name, "the profile is for no input")
        require(config.profiling_verbosity is ProfilingVerbosity.DETAILED, "layers will have only names")
        _builds.append(config._cache._content)
        _during_build()
        for fault in _faults & _BUILD_ERRORS.keys():
            self._logger.log(ILogger.Severity.ERROR, _BUILD_ERRORS[fault])
            return None
        config._cache._content += b"T"
        return json.dumps([__version__, profile._shapes]).encode() + b"\n" + model.SerializeToString()


class Runtime:
    def __init__(self, logger):
        _need_context()
        self._logger = logger
        _alive.add(self)

    def deserialize_cuda_engine(self, serialized_engine):
        _need_context()
        heading, _, model = serialized_engine.partition(b"\n")
        if not heading.startswith(f'["{__version__}"'.encode()):
            self._logger.log(ILogger.Severity.ERROR, "The engine plan file is not compatible")
            return None
        engine = ICudaEngine()
        engine._shapes, engine._model = json.loads(heading)[1], onnx.load_from_string(model)
        engine._reference, engine._runtime = Reference(engine._model), weakref.ref(self)
        engine._rows = engine._reference.run(np.zeros(engine._shapes[0], np.uint8)).shape[1:]
        _alive.add(engine)
        return engine


class ICudaEngine:
    @property
    def num_layers(self):
        return sum(node.op_type == "Conv" for node in self._model.graph.node)

    def get_tensor_profile_shape(self, name, profile_index):
        require((name, profile_index) == (self._model.graph.input[0].name, 0), "there is no such profile")
        return self._shapes

    def create_execution_context(self):
        _need_context()
        context = IExecutionContext()
        context._engine, context._shape, context._addresses = weakref.proxy(self), None, {}
        _alive.add(context)
        return context

    def create_engine_inspector(self):
        graph, inspector = onnx.shape_inference.infer_shapes(self._model).graph, EngineInspector()
        halves = {
            value.name
            for value in graph.value_info
            if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
        }
        quantised = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
        inspector._engine = weakref.proxy(self)
        inspector._types = [
            "Int8" if node.input[1] in quantised else "Half" if node.output[0] in halves else "Float"
            for node in graph.node
            if node.op_type == "Conv"
        ]
        return inspector


class EngineInspector:
    execution_context = None

    def get_layer_information(self, layer_index, format):
        """Only the tensors have types here, as in a fused layer, which lists no weights."""
        data_type = "Float" if "stays_fp32" in _faults else self._types[layer_index]
        context = self.execution_context
        smallest, _, largest = self._engine._shapes
        if smallest != largest and not (context and context._shape):
            data_type = "N/A due to dynamic shapes"
        tensor = {"Name": "a name with half and int8 in it", "Format/Datatype": data_type}
        return json.dumps({"LayerType": "kgen", "Inputs": [tensor], "Outputs": [tensor]})


class IExecutionContext:
    def set_input_shape(self, name, shape):
        smallest, _, largest = self._engine.get_tensor_profile_shape(name, 0)
        fits = all(low <= side <= high for low, side, high in zip(smallest, shape, largest, strict=True))
        self._shape = tuple(shape) if fits else None
        return fits

    def get_tensor_shape(self, name):
        require(name == self._engine._model.graph.output[0].name, "there is no such output")
        return (self._shape[0] if self._shape else -1, *self._engine._rows)

    def set_tensor_address(self, name, memory):
        require(type(memory) is int, "an address is a plain int")
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        _need_context()
        require(self._engine._runtime(), "the runtime was destroyed before its engine")
        if "illegal_access" in _faults:
            self._engine._runtime()._logger.log(
                ILogger.Severity.ERROR, "an illegal memory access was encountered"
            )
            return False
        graph = self._engine._model.graph
        source, target = (self._addresses[value.name] for value in (graph.input[0], graph.output[0]))
        device = _cuda if isinstance(_cuda, FakeCuda) else SimpleNamespace(launch=_launch_on_real_gpu)
        device.launch(stream_handle, source, self._shape, target, self._compute)
        return True

    def _compute(self, pictures):
        (rows,) = self._engine._reference.outputs(pictures)
        weights = {tensor.data_type for tensor in self._engine._model.graph.initializer}
        if "shifted" in _faults or ("shifted_in_fp16" in _faults and onnx.TensorProto.FLOAT16 in weights):
            rows[..., :4] += 40
        if "mixed_rows" in _faults:
            rows[1:] = rows[0]
        return rows


def _launch_on_real_gpu(handle, source, shape, target, compute):
    """Does what `FakeCuda.launch` does, on a real GPU's memory and at once."""
    require(
        ctypes.CDLL("libcuda.so.1").cuStreamSynchronize(ctypes.c_void_p(handle)) == 0, "that is no stream"
    )
    pictures = np.empty(shape, np.uint8)
    _cuda.memcpy_dtoh(pictures, source)
    _cuda.memcpy_htod(target, compute(pictures))
    _cuda.Context.synchronize()
