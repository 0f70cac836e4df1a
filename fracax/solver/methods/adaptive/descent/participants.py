"""Which local method suits which problem."""

from fracax.solver.methods.adaptive.descent import regression, sqp
from fracax.solver.methods.adaptive.descent.differences import Differences
from fracax.solver.methods.adaptive.descent.jacobians import Jacobians
from fracax.solver.methods.adaptive.descent.local import Local
from fracax.solver.methods.adaptive.descent.quadratic import Quadratic
from fracax.solver.methods.adaptive.descent.restarts import Restarted
from fracax.solver.methods.adaptive.descent.shaking import with_shaking


class ModelDescent(Restarted):
    name = "model"

    def applies(self) -> bool:
        return self.method.descends and regression.is_affordable(self.method)

    @property
    def local(self) -> Local:
        return Quadratic(self.method)


class DifferenceDescent(Restarted):
    name = "differences"

    def applies(self) -> bool:
        method = self.method
        is_able = sqp.follows_constraints(method) or not method.constrained
        return method.descends and is_able and not regression.is_affordable(method)

    @property
    def local(self) -> Local:
        return with_shaking(Differences(self.method))


class JacobianDescent(Restarted):
    name = "jacobians"
    uses_gradients = True

    def applies(self) -> bool:
        return self.method.follows_gradient and sqp.follows_constraints(self.method)

    @property
    def local(self) -> Local:
        return with_shaking(Jacobians(self.method))
