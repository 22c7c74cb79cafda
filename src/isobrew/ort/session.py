"""`InferenceSession`."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from isobrew.errors import DeviceError, Error, InputError
from isobrew.files import StrPath, atomic_write
from isobrew.ir.arithmetic import choose_arithmetic
from isobrew.model import Model

from .binding import IOBinding
from .capi.onnxruntime_pybind11_state import EPFail, Fail, InvalidArgument
from .descriptions import ModelMetadata, NodeArg
from .loading import open_graph
from .options import RunOptions, SessionOptions
from .providers import Options, Providers, choose
from .signature import Signature
from .values import OrtValue, on_host

Feed = Mapping[str, Any]


class InferenceSession:
    """An ONNX model on a device. Several threads may run it."""

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Options] | None = None,
        **ignored: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a session takes a path or bytes, not {type(path_or_bytes).__name__}")
        # Libraries read these two.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._source, self._sess_options = path_or_bytes, sess_options or SessionOptions()
        self._choice, self._arithmetic = choose(providers, provider_options), choose_arithmetic()
        self._open(self._choice.device)
        if copy := self._sess_options.optimized_model_filepath:
            content = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).read_bytes()
            with atomic_write(copy) as file:
                file.write(content)

    def _open(self, device: str) -> None:
        threads = max(self._sess_options.intra_op_num_threads, 0) or None
        graph = open_graph(self._source, device, threads, self._arithmetic)
        # The options may be ONNX Runtime's own, if they were made before `install`.
        self._signature = Signature(graph, getattr(self._sess_options, "_extents", {}))
        self._model = Model(graph, threads=threads)
        self._is_on_cuda = self._model.device.startswith("cuda")

    def get_inputs(self) -> list[NodeArg]:
        return list(self._signature.inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        return list(self._signature.outputs.values())

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._signature.initializers.values())

    def get_modelmeta(self) -> ModelMetadata:
        return self._signature.metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._choice.providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._choice.providers.items()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Options] | None = None
    ) -> None:
        choice = choose(providers, provider_options)
        if choice.device != self._choice.device:
            self._open(choice.device)
        self._choice = choice

    def disable_fallback(self) -> None:
        """A session never moves to another device by itself."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """No profile is written: `isobrew time` gives one."""
        return ""

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Any]:
        outputs = self._run(output_names, input_feed, run_options)
        return list(map(on_host, outputs)) if self._is_on_cuda else outputs

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Feed, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return [OrtValue(value) for value in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`, where the error is "" if there is none."""
        feed = self._signature.checked(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:  # the caller waits for its callback
                outputs, message = [], str(error) or type(error).__name__
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self._signature)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(lambda names, feed: self._run(names, feed, run_options))

    def _run(self, output_names: Sequence[str] | None, input_feed: Feed, options: RunOptions | None) -> list[Any]:
        """If an input lies on the session's GPU, so do the outputs."""
        names, feed = self._signature.output_names(output_names), input_feed
        if not self._signature.is_like_the_last(feed):
            feed = self._signature.checked(feed)
            if not self._is_on_cuda:
                feed = {name: on_host(value) for name, value in feed.items()}
        if options and options.terminate:
            raise Fail("the run's options say terminate")
        try:
            outputs = self._model(**feed)
        except InputError as error:
            raise InvalidArgument(str(error)) from None
        except DeviceError as error:
            raise EPFail(str(error)) from None
        except Error as error:
            raise Fail(str(error)) from None
        return list(map(outputs.__getitem__, names))
