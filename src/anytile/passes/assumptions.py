class Assumptions:
    def hold(self, sizes: tuple[int, ...]) -> bool:
        return True
