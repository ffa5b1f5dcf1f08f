"""A reply of the broker, reduced to `ok` or an error code."""


def outcome(reply):
    """`ok`, or the code of the refusal."""
    return "ok" if reply.status_code == 200 else reply.json()["code"]


def outcomes(reply):
    """The same for each item of a batch, in the order asked."""
    assert reply.status_code == 200, reply.text
    items = reply.json()["signed"] + reply.json()["rejections"]
    return [item.get("code", "ok") for item in sorted(items, key=lambda item: item["index"])]
