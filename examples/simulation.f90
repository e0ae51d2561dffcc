! A plain ScaLAPACK program, which knows nothing of commla. It solves A X = B and checks the result.
!
!   gfortran simulation.f90 -lscalapack-openmpi -o simulation
!   COMMLA_LOG=1 mpiexec -n 4 commla exec ./simulation 2000
program simulation
  implicit none
  integer, parameter :: dp = kind(1d0), nb = 64
  integer, external :: numroc
  real(dp), external :: pdlange
  real(dp), allocatable :: a(:, :), lu(:, :), b(:, :), x(:, :), work(:)
  integer, allocatable :: ipiv(:)
  integer :: n, rank, ranks, ictxt, nprow, npcol, myrow, mycol, rows, cols, desc(9), info, i
  real(dp) :: residual
  character(16) :: argument

  n = 2000
  call get_command_argument(1, argument)
  if (argument /= '') read (argument, *) n

  call blacs_pinfo(rank, ranks)
  nprow = int(sqrt(real(ranks)))
  do while (mod(ranks, nprow) /= 0)
    nprow = nprow - 1
  end do
  call blacs_get(-1, 0, ictxt)
  call blacs_gridinit(ictxt, 'Row', nprow, ranks / nprow)
  call blacs_gridinfo(ictxt, nprow, npcol, myrow, mycol)

  rows = max(1, numroc(n, nb, myrow, 0, nprow))
  cols = numroc(n, nb, mycol, 0, npcol)
  call descinit(desc, n, n, nb, nb, 0, 0, ictxt, rows, info)
  allocate (a(rows, cols), lu(rows, cols), b(rows, cols), x(rows, cols))
  allocate (ipiv(rows + nb), work(cols))
  call random_seed(size=i)
  call random_seed(put=spread(rank + 1, 1, i))
  call random_number(a)
  call random_number(b)

  call pdgemr2d(n, n, a, 1, 1, desc, lu, 1, 1, desc, ictxt)
  call pdgemr2d(n, n, b, 1, 1, desc, x, 1, 1, desc, ictxt)
  call pdgesv(n, n, lu, 1, 1, desc, ipiv, x, 1, 1, desc, info)
  if (info /= 0) error stop 'A is singular'

  call pdgemm('N', 'N', n, n, n, 1d0, a, 1, 1, desc, x, 1, 1, desc, -1d0, b, 1, 1, desc)
  residual = pdlange('1', n, n, b, 1, 1, desc, work) / pdlange('1', n, n, a, 1, 1, desc, work)
  residual = residual / pdlange('1', n, n, x, 1, 1, desc, work)
  if (rank == 0) print '(a, es9.2)', '|A X - B| / (|A| |X|) =', residual
  if (.not. residual < n * epsilon(1d0)) error stop 'the residual is too large'

  call blacs_gridexit(ictxt)
  call blacs_exit(0)
end program simulation
