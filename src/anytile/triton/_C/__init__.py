"""The bindings of Triton's compiler. Only what libraries import at their top is here."""
