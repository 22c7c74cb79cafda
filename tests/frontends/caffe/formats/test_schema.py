import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import text_format

from caffe.proto import caffe_pb2
from isobrew.frontends.caffe.formats import schema
from isobrew.frontends.caffe.formats.schema import pb

ROOT = Path(__file__).resolve().parents[4]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def test_compiled_schema_is_current(tmp_path):
    pytest.importorskip("grpc_tools")
    python(ROOT / "tools" / "compile_schema.py", tmp_path / "fresh")
    assert (tmp_path / "fresh").read_bytes() == Path(schema.__file__).with_name("schema.binpb").read_bytes()


def test_float_defaults_are_float32_in_pure_python_protobuf(monkeypatch):
    monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
    assert python(
        "-c", "from isobrew.frontends.caffe.formats.schema import pb; print(pb.SolverParameter().momentum2)"
    ) == ("0.9990000128746033")


def test_another_caffe_proto_can_share_the_process():
    script = """
from google.protobuf import descriptor_pb2, descriptor_pool
from isobrew.frontends.caffe.formats.schema import pb
other = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe", message_type=[{"name": "Datum"}])
descriptor_pool.Default().AddSerializedFile(other.SerializeToString())
print(len(descriptor_pool.Default().FindMessageTypeByName("caffe.Datum").fields), pb.Datum(label=3).label)
"""
    assert python("-c", script) == "0 3"


def test_importing_leaves_h5py_alone():
    script = "import sys; from isobrew.frontends.caffe.formats import state, weights; print('h5py' in sys.modules)"
    assert python("-c", script) == "False"


def test_caffe_pb2_has_the_same_names():
    assert caffe_pb2.NetParameter is pb.NetParameter
    assert (caffe_pb2.TRAIN, caffe_pb2.TEST, caffe_pb2.Phase.Name(1)) == (0, 1, "TEST")
    assert caffe_pb2.PoolingParameter.AVE == 1
    assert caffe_pb2.DESCRIPTOR.package == "caffe"


@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        lambda net: pickle.loads(pickle.dumps(net)),
        lambda net: text_format.Parse(str(net), pb.NetParameter()),
    ],
)
def test_messages_can_be_copied(clone):
    net = pb.NetParameter(name="n", layer=[{"name": "p", "pooling_param": {"pool": "AVE"}}])
    assert clone(net) == net


def test_every_engine_enum_has_the_values_of_the_forks():
    messages = pb.DESCRIPTOR.message_types_by_name.values()
    engines = {
        tuple(enum.values_by_name) for message in messages for enum in message.enum_types if enum.name == "Engine"
    }
    assert engines == {("DEFAULT", "CAFFE", "CUDNN", "MKL2017", "MKLDNN", "LIBDNN", "INTEL_SPATIAL", "FFT")}
