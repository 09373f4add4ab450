"""A small detector without module names: a backbone of three stages, a feature pyramid and a head."""

from support.models import floats, make_model, noise


def _layer(name, source, stride=1):
    return f"""
        {name}_conv = Conv<strides=[{stride},{stride}], pads=[1,1,1,1]>({source}, w) {name}_add = Add({name}_conv, b)
        {name}_copy = Identity({name}_add) {name} = Relu({name}_copy)
    """


def detector():
    body = ""
    last = "x"
    for stage in (1, 2, 3):
        body += _layer(f"down{stage}", last, stride=2)
        last = f"down{stage}"
        for number in range(2):
            block = f"block{stage}_{number}"
            body += _layer(f"{block}_a", last) + _layer(f"{block}_b", f"{block}_a")
            body += f"{block} = Add({last}, {block}_b)"
            last = block
    for stage in (3, 2, 1):
        body += _layer(f"lateral{stage}", f"block{stage}_1")
    body += """
        up3 = Resize(lateral3, , twice) merged2 = Add(lateral2, up3)
        up2 = Resize(merged2, , twice) merged1 = Add(lateral1, up2)
    """
    body += _layer("head", "merged1") + "y = Sigmoid(head)"
    weights = {"w": noise(4, 4, 3, 3) / 8, "b": noise(1, 4, 1, 1), "twice": floats(1, 1, 2, 2)}
    shapes = {"x": ["DynamicDimension.0", 4, "DynamicDimension.1", "DynamicDimension.2"]}
    return make_model(body, {"x": noise(1, 4, 32, 32)}, weights, shapes=shapes)
