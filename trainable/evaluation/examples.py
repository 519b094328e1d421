"""The attacked images themselves, where a test keeps only whether each image held."""

from torch import Tensor

from trainable.attacks.attacked_model import AttackedModel
from trainable.attacks.autoattack import auto_attack_points
from trainable.attacks.cr import ConstraintRelaxation
from trainable.attacks.own import own_points
from trainable.attacks.pgd import pgd_examples
from trainable.evaluation.own_attacks import function_of
from trainable.evaluation.settings import Attack
from trainable.threat import Draws, ThreatModel
from trainable.user_code.own_code import OwnCode


def adversarial_images(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    attack: Attack,
    threat: ThreatModel,
    draws: Draws,
    code: OwnCode,
) -> Tensor:
    """Of one batch, under any attack but the cascade, which takes many batches at once."""
    if attack.own:
        function = function_of(attack, code)
        return own_points(function, attack.args, attacked, images, labels, threat, draws)
    if attack.is_pgd:
        assert attack.step is not None
        steps, restarts = attack.steps_and_restarts
        return pgd_examples(
            attacked,
            images,
            labels,
            threat,
            draws=draws,
            steps=steps,
            step=attack.step,
            restarts=restarts,
            judge=attack.judge,
        )
    if attack.name == "cr":
        return ConstraintRelaxation(attacked, images, labels, threat, draws).run()
    if attack.name in ("apgd", "autoattack"):
        return auto_attack_points(attacked, images, labels, threat, attack.name)[0]
    if attack.name == "fgsm":
        return threat.step(images, attacked.logits_and_gradient(images, labels)[1], threat.epsilon)
    return images
