"""The default engine: the C++ core on this machine's cores.

Ideas that do not pay:

- Fits in 16 bits. A true certificate needs exact rows as well, and then they take 6.5 s against 6.1 s.
- Clearing the rows that are not support vectors by rounded scores. In 16 bits it saves 8% of that pass. In 8
  bits it decides 43% to 79% of the rows, which gains only on the widest.
- One level of Strassen's product is 6% to 8% quicker, for 1.75 times the packed memory.
- Winograd's identity on every pair of features is no faster. It pays only on two features of three, and with
  AVX2 by at most 12%.
- Computing likely rows ahead takes two fifths more rows, and a fifth more time.
- Gathering Gram matrices by vector instructions gains nothing, since memory is the limit.
- Pairing sparse rows that share features gains nothing, since the products are the limit and not the loads.
- Computing the values of text again, in place of a cache, takes three times as many and is slower.
"""
