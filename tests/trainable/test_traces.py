"""The trainer against weights recorded, step by step, from both papers' own code."""

import json

import pytest
import safetensors.torch
import torch
from safetensors import safe_open
from timm.models.vision_transformer import VisionTransformer

from blacksmith.trainable.attacks.attacked_model import AttackedModel, margin
from blacksmith.trainable.attacks.cr import ConstraintRelaxation, lead_over
from blacksmith.trainable.attacks.target import Target
from blacksmith.trainable.data.batches import Batch, Crops
from blacksmith.trainable.methods.registry import METHODS
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.run.settings import parse_settings
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.threat import Linf
from tests.trainable.traces import (
    EXACT,
    RecordedBatches,
    RecordedDraws,
    TraceNetwork,
    after_each_step,
    assert_matches,
    under,
)

FASTAT = (
    "fgsm_at fgsm_rs n_fgsm zero_grad pgd_at pgd_at_wa free_at grad_align gat nu_at elle ssat "
    "n_aaer rs_aaer fgsm_pgi fgsm_pco fgsm_mep_cs fgsm_rs_cs fgsm_uap fgsm_cuap fgsm_fuap liet"
).split()
VARIANTS = ["gat-boost", "fgsm_mep_cs-reset", "liet-wide", "elle-adaptive"]
BASELINES = (
    "trades trades-l2 mart at_awp at_awp-l2 trades_awp sora sora-normalized atas atas-cropped "
    "multi_grad v_lap r_lap n_lap"
).split()
UNREAD = {"data": "digits", "model": "small_cnn"}


def read(file):
    with safe_open(file, "pt") as stored:
        return safetensors.torch.load_file(file), stored.metadata()


@pytest.mark.parametrize("name", ["blacksmith", "blacksmith_rs", "blacksmith_unprojected", "pgd2"])
def test_blacksmith_traces(shared, name):
    trace, facts = read(shared / f"reference/blacksmith-traces/{name}.safetensors")
    method = {"name": name}
    if name == "blacksmith_unprojected":
        method = {"name": "blacksmith", **json.loads(facts["settings"])}
    protocol = {"epsilon": "8/255", "epochs": 4, "batch_size": 4, "grad_clip": 1}
    optimizer = {"lr": 0.2, "weight_decay": 2e-4}
    settings = parse_settings({**UNREAD, **protocol, "method": method, "optimizer": optimizer})
    vit = VisionTransformer(8, 4, num_classes=10, embed_dim=8, depth=4, num_heads=2, mlp_ratio=2.0)
    vit.double().load_state_dict(under("initial/", trace))
    network = Network(vit, (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616))
    images, labels = trace["images"].view(3, 4, 3, 8, 8).double() / 255, trace["labels"].view(3, 4)
    batches = RecordedBatches(
        [Batch(images[b], labels[b], labels[b], e, b) for e in range(4) for b in range(3)], 12
    )
    kinds = [kind for kind in ("coin", "uniform") if kind in trace]
    draws = RecordedDraws(trace[kind][step] for step in range(12) for kind in kinds)
    checked = []

    def compare(step):
        assert_matches(vit.state_dict(), under(f"step{step:02d}/", trace), f"step {step}")
        checked.append(step)

    trainer = after_each_step(Trainer(settings, network, batches, 10, EXACT, draws), compare)
    for epoch in range(4):
        trainer.train_epoch(epoch)
    assert len(checked) == 12
    assert not draws.left


@pytest.mark.parametrize("restoring", [False, True], ids=["straight", "restored"])
@pytest.mark.parametrize("name", FASTAT + VARIANTS)
def test_fastat_traces(shared, name, restoring):
    trace, facts = read(shared / f"reference/fastat-traces/{name}.safetensors")
    stated, steps = json.loads(facts["hyperparameters"]), json.loads(facts["steps"])
    offered = METHODS[facts["method"]].Settings.model_fields
    settings = parse_settings(
        UNREAD
        | {key: stated[key] for key in ("epsilon", "epochs", "label_smoothing", "average_decay")}
        | {"method": {"name": facts["method"]} | {k: v for k, v in stated.items() if k in offered}}
        | {"optimizer": {"lr": 0.05}, "schedule": "constant", "batch_size": 8}
    )
    parts = trace["images"].double() / 255, trace["labels"], trace["indices"]
    batches = RecordedBatches(
        [Batch(*(p[s["start"] : s["stop"]] for p in parts), s["epoch"], s["batch"]) for s in steps],
        int(facts["num_samples"]),
    )
    draws = RecordedDraws(under("draw/", trace).values())

    def fresh():
        body = TraceNetwork().double()
        body.load_state_dict(under("init/", trace))
        made = Trainer(settings, Network(body), batches, 10, EXACT, draws)
        if router := under("router_init/", trace):
            made.method.router.load_state_dict(router)
        return made

    trainer = _replay(trace, steps, batches, fresh, restoring)
    assert not draws.left
    if name != "pgd_at":
        averaged = trainer.engine.average.network.body.state_dict()
        expected = {k: v for k, v in under("average/", trace).items() if v.is_floating_point()}
        assert_matches(averaged, expected, "average")
    if router := under("router_final/", trace):
        assert_matches(trainer.method.router.state_dict(), router, "router")
    if final := under("final/", trace):
        assert_matches(_memories(trainer.method), final, "memory")


@pytest.mark.parametrize("restoring", [False, True], ids=["straight", "restored"])
@pytest.mark.parametrize("name", BASELINES)
def test_baseline_traces(shared, name, restoring):
    trace, facts = read(shared / f"reference/more-traces/{name}.safetensors")
    stated, steps = json.loads(facts["hyperparameters"]), json.loads(facts["steps"])
    offered = METHODS[facts["method"]].Settings.model_fields
    own = {key: value for key, value in stated.items() if key in offered}
    if "attack_steps" in own:
        del own["step_ratio"]  # the default for each norm must be the authors'
    settings = parse_settings(
        UNREAD
        | {key: stated[key] for key in ("epsilon", "epochs", "norm") if key in stated}
        | {"method": {"name": facts["method"]} | own}
        | {"optimizer": {"lr": 0.05}, "schedule": "constant", "batch_size": 8}
    )

    def batch_at(step):
        rows = slice(step["start"], step["stop"])
        parts = trace["images"][rows].double() / 255, trace["labels"][rows], trace["indices"][rows]
        crops = None
        if "offsets" in trace:
            crops = Crops(trace["offsets"][rows].long(), trace["flipped"][rows].bool())
        return Batch(*parts, step["epoch"], step["batch"], crops=crops)

    batches = RecordedBatches(list(map(batch_at, steps)), int(facts["num_samples"]))
    batches.padding = stated.get("padding", 0)
    draws = RecordedDraws(under("draw/", trace).values())

    def fresh():
        body = TraceNetwork().double()
        body.load_state_dict(under("init/", trace))
        network = Network(body, stated.get("mean", [0.0]), stated.get("std", [1.0]))
        return Trainer(settings, network, batches, 10, EXACT, draws)

    # With normalisation, the authors' cosine is that of scaled gradients.
    trainer = _replay(trace, steps, batches, fresh, restoring, with_alignment=name == "sora")
    assert not draws.left
    if final := under("final/", trace):
        starts, norms = trainer.method.starts.permute(0, 3, 1, 2), trainer.method.squared_norms
        assert_matches({"start_memory": starts, "gradient_norms": norms}, final, "memory")


def _replay(trace, steps, batches, fresh, restoring, with_alignment=False):
    """Compare every step with the trace, and return the trainer."""
    checked = []

    def compare(step):
        expected = {key: value[step] for key, value in under("after/", trace).items()}
        assert_matches(trainer.network.body.state_dict(), expected, f"step {step}")
        assert float(trainer.engine.loss) == pytest.approx(float(trace["loss"][step]), abs=1e-9)
        if with_alignment:
            reading = float(trainer.engine.alignment.reading)
            assert reading == pytest.approx(float(trace["alignment"][step]), abs=1e-9)
        checked.append(step)

    trainer = after_each_step(fresh(), compare)
    for epoch in range(steps[-1]["epoch"] + 1):
        if restoring and epoch:
            saved = {part: _through_a_file(tensors) for part, tensors in trainer.state().items()}
            trainer = after_each_step(fresh(), compare)
            trainer.restore(saved)
        trainer.train_epoch(epoch)
    assert len(checked) == len(steps)
    return trainer


def _through_a_file(tensors):
    packed = {key: value.detach().contiguous() for key, value in tensors.items()}
    return safetensors.torch.load(safetensors.torch.save(packed))


def _memories(method):
    if hasattr(method, "priors"):
        return {"priors": method.priors * 10 / 255, "gradient_history": method.history}
    if hasattr(method, "patterns"):
        return {"class_patterns": method.patterns * method.epsilon}
    history = {"gradient_history": method.history.rows} if hasattr(method, "history") else {}
    assert method.starts.rows.dtype == torch.int8
    return {"start_memory": method.starts.rows.double() / 255, **history}


def test_cr_trace(shared):
    trace, _ = read(shared / "reference/fastat-traces/cr_attack.safetensors")
    body = TraceNetwork().double().eval().requires_grad_(False)
    body.load_state_dict(under("init/", trace))
    draws, leads, gradients = RecordedDraws(under("draw/", trace).values()), [], []

    class Watched(AttackedModel):
        def logits_and_gradient(self, points, labels, *objective):
            logits, gradient = super().logits_and_gradient(points, labels, *objective)
            gradients.append(len(points))
            if objective:
                leads.append(lead_over(logits, labels))
            return logits, gradient

    images, labels = trace["images"].double() / 255, trace["labels"]
    target = Target(Watched(body, EXACT), images, labels, Linf(8 / 255), draws, len(images))
    attack = ConstraintRelaxation(target)
    points = attack.run()
    assert_matches({"points": points}, {"points": trace["adversarial"]}, "result")
    assert (margin(body(points), labels) >= 0).tolist() == trace["robust"].bool().tolist()
    assert not draws.left
    assert sum(gradients) == trace["gradient_count"].sum()
    assert len(torch.cat(leads)) == 4218
    assert float(torch.cat(leads).sum()) == pytest.approx(461.2253587976, abs=1e-8)
