"""The default engine: the C++ core on this machine's cores.

Ideas that do not pay:

- Fits in 16 bits. A true certificate needs exact rows as well, and then they take 6.5 s against 6.1 s.
  With VNNI and 1,536 features, the fit takes a quarter less time before those rows.
- Clearing the rows that are not support vectors by rounded scores. In 16 bits it saves 8% of that pass. In 8
  bits it decides 43% to 79% of the rows, which gains only on the widest. With 60,000 rows, rounding only the
  change since the last pass decides 42% to 100% in 0.6 of the time, which is under a tenth of the fit.
- A triangular cache. A value takes 1 to 2.4 ns to read from another row, and 2.7 ns to compute from 384
  features. With 1,536 the cache is a third smaller, but must be read through in every round.
- Not caching the rows that go straight to a bound. They are at most a quarter of all rows.
- A Gram matrix in 16 bits. It halves a step of SMO on 3,000 variables, but its errors cost another round.
- Leaving some free variables out of the working sets while the model grows takes up to twice the rounds.
- One level of Strassen's product is 6% to 8% quicker, for 1.75 times the packed memory.
- Winograd's identity on every pair of features is no faster. It pays only on two features of three, and with
  AVX2 by at most 12%.
- Computing likely rows ahead takes two fifths more rows, and a fifth more time.
- Gathering Gram matrices by vector instructions or streaming stores gains nothing: memory is the limit.
- Pairing sparse rows that share features gains nothing, since the products are the limit and not the loads.
- Computing the values of text again, in place of a cache, takes three times as many and is slower.
"""
