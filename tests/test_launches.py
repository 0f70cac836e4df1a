from benchmarks.h100.launches import Launches

PROGRAM = """
%short (p: f32[]) -> f32[] {
  ROOT %a = f32[] copy(%p)
}

%long (p: f32[]) -> f32[] {
  %a = f32[] fusion(%p), kind=kLoop, calls=%short
  ROOT %b = f32[] custom-call(%a), custom_call_target="gemm"
}

%test (p: f32[]) -> pred[] {
  ROOT %a = pred[] fusion(%p), kind=kLoop, calls=%short
}

%body (p: f32[]) -> f32[] {
  %a = f32[] conditional(%i, %p, %p), branch_computations={%short, %long}
  %b = f32[] while(%a), condition=%test, body=%short, backend_config={"known_trip_count":{"n":"3"}}
  ROOT %c = (f32[], /*index=1*/f32[]) while(%b), condition=%test, body=%long
}

ENTRY %main (p: f32[]) -> f32[] {
  ROOT %a = f32[] while(%p), condition=%test, body=%body
}
"""


def test_counts_of_an_iteration():
    least, most = (Launches(PROGRAM, busy=busy).of_iteration() for busy in (False, True))
    assert least == {"kernels": 1 + 1, "copies": 1 + 3, "waits": 3}
    assert most == {"kernels": 2 + (2 + 2) + 1, "copies": 3, "waits": 4}
