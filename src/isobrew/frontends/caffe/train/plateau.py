"""SSD's lr_policy "plateau": the rate is cut by gamma when the smoothed loss has set no new low for a while."""

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.formats.state import Plateau
from isobrew.frontends.caffe.log import log


def check_plateau(param: Message) -> None:
    if param.lr_policy == "plateau":
        require(min(param.plateau_winsize, default=0) >= 0, "plateau_winsize must be at least 0")


def watch_loss(param: Message, iteration: int, step: int, plateau: Plateau, loss: float) -> tuple[int, Plateau]:
    """The number of cuts, and the state, once an iteration's loss is known. Cut k waits for plateau_winsize[k]."""
    if loss < plateau.minimum_loss:
        plateau = Plateau(loss, iteration)
    if step < len(param.plateau_winsize) and iteration >= plateau.iter_last_event + param.plateau_winsize[step]:
        step, plateau = step + 1, plateau._replace(iter_last_event=iteration)
        log(f"Plateau Status: Iteration {iteration}, step = {step}", "sgd_solver.cpp:76")
    if param.display and iteration % param.display == 0 and plateau.iter_last_event > iteration - param.display:
        log(
            f"Plateau Status: Iteration {iteration}, current minimum_loss = {plateau.minimum_loss:g}",
            "sgd_solver.cpp:83",
        )
    return step, plateau
